"""Recommend articles from the embeddings of their titles and of what each reader searched for.

The embeddings come from a scikit-learn vectoriser. Those of a language model go in the same way.
"""

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer

from bayesarms import SharedModelAgent

WORDS = {
    "sport": ["match", "league", "goal", "coach", "season", "final"],
    "food": ["recipe", "dinner", "baking", "spicy", "salad", "oven"],
    "money": ["savings", "pension", "rates", "budget", "shares", "loan"],
    "travel": ["flight", "island", "hotel", "train", "beach", "passport"],
}
TOPICS, DAYS, READERS, ARTICLES = list(WORDS), 6, 500, 12
VECTORISER = HashingVectorizer(n_features=384)


def write(count, rng):
    """Some texts' topics, which the agent never sees, and their embeddings."""
    topics = rng.choice(TOPICS, count)
    texts = [" ".join(rng.choice(WORDS[topic], 4)) for topic in topics]
    return topics, VECTORISER.transform(texts).toarray()


def main():
    agent, rng = SharedModelAgent(random_seed=0), np.random.default_rng(0)
    print("Click rates, with new articles every day\nday  random   agent    best")
    for day in range(1, DAYS + 1):
        topics, titles = write(ARTICLES, rng)
        articles = {(day, i): {"title": title} for i, title in enumerate(titles)}
        wanted, searches = write(READERS, rng)
        rates, earned = np.where(wanted[:, None] == topics, 0.3, 0.05), []
        for rows in np.arange(READERS).reshape(-1, 50):
            readers = [{"search": search} for search in searches[rows]]
            shown = [i for _, i in agent.pull(readers, candidates=articles)]
            agent.update(readers, rng.random(len(rows)) < rates[rows, shown])
            earned.append(rates[rows, shown])
        figures = rates.mean(), np.mean(earned), rates.max(axis=1).mean()
        print(f"{day:3}" + "".join(f"{figure:8.2f}" for figure in figures))


if __name__ == "__main__":
    main()
