"""Records whose words a conversation holds, and takes an erased user's out."""
