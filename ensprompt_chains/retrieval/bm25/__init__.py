"""An exact BM25 index that can gain documents."""
