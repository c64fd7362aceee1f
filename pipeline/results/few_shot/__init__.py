"""The few-shot classifier, which names unverified tracks from the embeddings of verified ones."""
