"""What the tests share: oracles, and builders of clouds, bags and models."""
