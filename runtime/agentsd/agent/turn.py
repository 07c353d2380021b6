"""The import path of `Reply`, which programs and their pickles name."""

from agentsd.conversation.turn import Reply as Reply
