"""Several nodes on one PostgreSQL: DBOS queues their work, and the database holds their git history."""
