"""What the tests share: real directories and daemons, and a stand-in for the model."""
