"""`python -m bayesarms.console` is the `bayesarms` command."""

from bayesarms.console._command import main

if __name__ == "__main__":
    raise SystemExit(main())
