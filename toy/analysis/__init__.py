"""One file per question. Each returns a labelled result, and never prints or plots."""
