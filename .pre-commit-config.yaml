# `make hooks` installs these. They run the tools in .venv, so their versions are those of `make lint`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: unsupported
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: unsupported
        types_or: [python, markdown]
      - id: import-linter
        name: import contracts
        entry: .venv/bin/lint-imports
        language: unsupported
        types: [python]
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: unsupported
        types: [python]
        pass_filenames: false
