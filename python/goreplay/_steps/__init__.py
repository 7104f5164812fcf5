"""The table under ReplayBuffer and the integrations: steps in streams and episodes."""
