"""What customers get. `state.Sides` says it, `change.sides_after` works it out, and `reading` finds it in git."""
