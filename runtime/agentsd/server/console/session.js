// Who is signed in, and what they may do. The server decides; this only keeps refused actions out of view.

import { get } from "./api.js";

const NOBODY = { name: null, role: null, roles: [], agents: null, routes: [] };

export const me = { ...NOBODY };
export const learnWhoIsSignedIn = async () => Object.assign(me, await get("api/me"));
export const forgetWhoWasSignedIn = () => Object.assign(me, NOBODY);

// A route as the server declares it, such as "POST /api/agents/{name}/rollback".
export const can = (route) => me.routes.includes(route);

// True if the token is for this agent, or for its parent.
export const sees = (agent) => me.agents === null || me.agents.includes(agent.split(".")[0]);
