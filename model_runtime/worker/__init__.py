"""The child process that runs the plugin's jobs."""
