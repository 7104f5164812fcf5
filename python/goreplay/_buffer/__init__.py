"""The methods of ReplayBuffer that write steps and that read them."""
