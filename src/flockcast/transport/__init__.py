"""Ways to deliver messages: in one process, on Ray, and over Zenoh. They know nothing of the mathematics."""
