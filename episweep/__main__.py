"""The `episweep` command, which works beside a project's own `models` or `search`."""

from episweep._packages import claim


def main() -> None:
    claim()
    from search import cli

    cli.main()


if __name__ == "__main__":
    main()
