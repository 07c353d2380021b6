"""What a customer's client may do beside sending a message: answer, read her conversations, and reach a person."""
