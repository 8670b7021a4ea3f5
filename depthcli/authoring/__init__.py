"""For the authors of plugins: a project to start from, and the contract to meet."""
