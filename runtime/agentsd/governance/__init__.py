"""What holds for every agent, strict or open: its budget, its mission and its health."""
