"""Ways to deliver letters: in one process, on Ray, and over Zenoh. They know nothing of the mathematics."""
