"""The studies behind docs/results.md.

    python -m benchmarks.papers run --data DIR --out FOLDER [STUDY ...]
    python -m benchmarks.papers page

`run` takes several hours on two cores, resumes, and writes docs/results/STUDY.csv. `page` fills
the page's tables from those files.
"""

import argparse
from pathlib import Path

from benchmarks.papers import first_studies, page, runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("run", "page"))
    parser.add_argument("studies", nargs="*", metavar="STUDY")
    parser.add_argument(
        "--data", type=Path, default=Path("data"), help="holds emotion/, goemotions/ and the rest"
    )
    parser.add_argument("--out", type=Path, default=Path("out"), help="gets a folder for each study")
    options = parser.parse_intermixed_args()
    known = (*runs.STUDIES, first_studies.NAME)
    if unknown := set(options.studies) - set(known):
        parser.error(f"{min(unknown)} is not among {', '.join(known)}")
    if options.action == "run":
        for name in options.studies or known:
            if name == first_studies.NAME:
                first_studies.run(options.data.absolute(), options.out)
                first_studies.keep(options.out)
            else:
                runs.run(name, options.data.absolute(), options.out / name)
                runs.keep(name, options.out / name)
    page.PAGE.write_text(page.filled(page.PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
