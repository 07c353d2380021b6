"""The import path of `Reply`, which programs and their pickles name."""

from agentsd.conversation.reply import Reply as Reply
