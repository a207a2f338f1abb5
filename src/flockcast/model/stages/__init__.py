"""The stages that every model has, around its members: screening and queries before, the stack and bands after."""
