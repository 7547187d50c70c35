from tests.splitting import by_author, words
from tests.tiny_sources import table


def test_check_writes_a_file_that_exclude_takes(command, tmp_path):
    rows = [(row["text"], row["label"]) for row in by_author(30, 5)]
    table(tmp_path / "posts.csv", [*rows, (words(99), "")])
    found = command("check", "posts.csv", "-o", "exclude.txt")
    assert found.status == 1 and "`--exclude exclude.txt`" in found.out
    assert (tmp_path / "exclude.txt").read_text() == "posts.csv:32\n"
    assert command("check", "posts.csv", "--exclude", "exclude.txt").status == 0


def test_each_option_has_a_flag_that_init_writes_down(command, tmp_path):
    rows = [(row["text"], row["label"]) for row in by_author(90, 5)]
    table(tmp_path / "posts.csv", [*rows, rows[0]])
    flags = ["--validation-split", 0.4, "--group-by", r"[:](\d)", "--stable-split"]
    flags += ["--drop-duplicates", "--exclude", "[posts.csv:3, posts.csv:4]"]
    found = command("info", "posts.csv", "--json", *flags).json
    assert sum(each["num_examples"] for each in found["splits"].values()) == 88
    assert "of 9 groups" in found["how_read"][-1]
    assert command("init", "posts.csv", *flags).status == 0
    assert command("info", "posts.yaml", "--json").json["path"] == found["path"]
