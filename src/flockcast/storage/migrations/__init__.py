"""What earlier releases stored, as today's format has it. Format 1 goes through format 2."""
