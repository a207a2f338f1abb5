"""Every option and limit, declared once for Python and for each command."""
