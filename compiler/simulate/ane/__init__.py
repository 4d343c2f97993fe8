"""An emulator of the M1's Neural Engine. It sees only bytes, and takes work through the task manager's registers."""
