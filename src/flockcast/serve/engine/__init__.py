"""What a live node and a gateway both are: sites that take rows in any order, a journal, and checkpoints."""
