"""What runs any learner through a store: plans, leases and the two ends of a round."""
