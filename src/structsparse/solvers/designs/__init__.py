"""The design: X as the methods see it, centred and scaled, whatever its storage."""
