"""Several nodes on one PostgreSQL: DBOS queues their work, and the database holds their git history."""

import agentsd.store.postgres  # noqa: F401 - first, since it says which extra is missing
