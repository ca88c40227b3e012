"""The stages that judge what an answer says."""
