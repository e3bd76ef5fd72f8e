"""Run cleanvision and cleanlab's Datalab on a collection, and print the flagged files as JSON."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterable, Sequence

import numpy as np
from cleanlab import Datalab
from cleanvision import Imagelab


def _select_redundant_copies(duplicate_sets: Iterable[Sequence[str]]) -> set[str]:
    """Return all but the first file of each set, since the audit also keeps one copy."""
    return {path for copies in duplicate_sets for path in sorted(copies)[1:]}


def _run_cleanvision(paths: np.ndarray) -> set[str]:
    """Return the files that any default check flags. A truncated file would raise an error."""
    lab = Imagelab(filepaths=paths.tolist(), verbose=False)
    lab.find_issues(n_jobs=1, verbose=False)
    has_issue = lab.issues.filter(regex="^is_(?!.*duplicates)").any(axis=1)
    duplicate_sets = lab.info["exact_duplicates"]["sets"] + lab.info["near_duplicates"]["sets"]
    return {*has_issue.index[has_issue], *_select_redundant_copies(duplicate_sets)}


def _run_cleanlab(paths: np.ndarray, labels: np.ndarray, embeddings: np.ndarray) -> set[str]:
    """Return the files that are label errors, outliers or near duplicates."""
    lab = Datalab({"label": labels.tolist()}, label_name="label")
    issue_types: dict[str, dict] = {"label": {}, "outlier": {}, "near_duplicate": {}}
    lab.find_issues(features=embeddings, issue_types=issue_types)
    has_issue = lab.issues.is_label_issue | lab.issues.is_outlier_issue
    neighbors = lab.get_issues("near_duplicate").near_duplicate_sets
    duplicate_sets = [[paths[index], *paths[others]] for index, others in neighbors.items()]
    return {*paths[has_issue], *_select_redundant_copies(duplicate_sets)}


def main() -> None:
    """Run both tools on the collection that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collection", help="an .npz file with `paths`, `labels` and `embeddings`")
    arrays = np.load(parser.parse_args().collection)
    with contextlib.redirect_stdout(sys.stderr):
        flagged = {
            "cleanvision": _run_cleanvision(arrays["paths"]),
            "cleanlab": _run_cleanlab(arrays["paths"], arrays["labels"], arrays["embeddings"]),
        }
    print(json.dumps({tool: sorted(map(str, paths)) for tool, paths in flagged.items()}))


if __name__ == "__main__":
    main()
