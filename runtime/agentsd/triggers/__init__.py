"""What wakes an agent. A source stores a delivery in the inbox, and a courier makes a turn of it."""
