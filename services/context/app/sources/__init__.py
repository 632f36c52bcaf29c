"""What the server asks of other programs: directives, memories and a shared journal."""
