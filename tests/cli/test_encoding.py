from click.testing import CliRunner

from monitor.cli import main


def test_name_outside_output_encoding_is_escaped(tmp_path):
    path = tmp_path / "Łódź.csv"
    path.write_text("time,flow\n2025-01-01T00:00Z,1\n2025-01-01T01:00Z,2\n")
    for arguments in (["ingest", str(path)], ["status"]):
        result = CliRunner(charset="cp1252").invoke(main, arguments)
        assert (result.exit_code, r"\u0141ód\u017a" in result.stdout) == (0, True), result.output
