"""Which arguments count as secrets. test_privacy.py shows that they reach no file."""

import shlex

import pytest

from tausample.text import redaction

SECRET = "hunter2xyz"
# Each @@ stands for the secret.
WITH_SECRETS = [
    *("a --token=@@", "a --password @@", "a -password @@", "a --api-key @@", "a --apiKey=@@"),
    *("a --client_secret=@@", "a --key @@", "a --auth @@", "a -Ddb.password=@@", "a --pass=@@"),
    *("a '--password=two @@'", "a --password 'two @@'", "a --password -@@", "a --hf-token @@"),
    *("env API_KEY=@@ a", "env PGPASSWORD=@@ a", "env MYSQL_PWD=@@ a", "env SSHPASS=@@ a"),
    *("env AWS_SECRET_ACCESS_KEY=@@ a", "env GITHUB_TOKEN_2=@@ a", "env API_KEY_WORK=@@ a"),
    *("mpirun -x API_KEY=@@ a", "mpiexec -genv API_KEY @@ a", "srun --export=ALL,TOKEN=@@ a"),
    *("a --env=DB_PASSWORD=@@", "aws configure set aws_secret_access_key @@", "a db.password=@@"),
    *("a https://me:@@@host/x", "a --url=postgres://me:@@@host:5432/db", "a https://@@@host/x"),
    *("a redis://:@@@host", "a ftp://me:a/b@@@host", "a https://@@:x-oauth-basic@host"),
    *("a 'https://host/x?a=1&access_token=@@&b=2'", "a 'https://host/?X-Amz-Signature=@@'"),
    *("curl -u me:@@ host", "curl -ume:@@ host", "a --user=me:@@", "mysql -p@@ db"),
    *("sshpass -p @@ ssh host", "docker login -p @@", "openssl rsa -passin pass:@@"),
    *(
        "curl -H 'Authorization: Basic @@'",
        "curl -H X-Api-Key:@@",
        "a '--header=Cookie: a=b; c=@@'",
    ),
    *("""a -d '{"user": "me", "password": "two @@"}'""", "a 'Server=x;Pwd=@@;Port=1'"),
    *("""python -c 'login(token="two @@")'""", """python -c "password = '@@'" """),
    *("a ghp_@@@@@@@@", "a hf_@@@@@@@@", "a sk-@@@@@@@@", "a eyJ@@.eyJ@@.@@"),
    "a 'https://host/x?key=@@@@'",
    *("a --dbpass @@", "a me:@@@host:/x", "a jdbc:oracle:thin:me/@@@db", "curl -sSu me:@@ host"),
    *("a https://hooks.slack.com/services/T0/B0/@@", "wandb login @@"),
    """python -c 'os.environ["API_KEY"]="@@"'""",
    "a '-----BEGIN RSA PRIVATE KEY-----\n@@\n-----END RSA PRIVATE KEY-----'",
]
SCRIPTS = [
    *("export TOKEN=@@; a", "(API_KEY=@@ a)", "a --password\t@@|b", "a --token=two\\ @@"),
    *('a --token "@@', "a --password $(echo @@)", "a --password \\\n  @@", "x=`a --token @@`"),
    *("# it's a job\na --password @@ # it's over", "a '--token=@@' --password='two @@'"),
    'echo "$(a --password "@@")"',
    "echo @@ | docker login -u me --password-stdin",
]
ORDINARY = [
    "env 'TAU_METADATA=<key=value>' a",
    *("a --tokens 512", "a --max-tokens=100000", "a --key-length 8", "a --token-file t.txt"),
    *("a --password-file p.txt", "a --no-password in.dat", "a --password --verbose"),
    *("sort --key 2 in.dat", "a --sort-key name", "a --pass 2", "a --bypass cache --monkey see"),
    *("a --tokenizer bert", "a --eos-token END", "a --key ./server.pem", "a --auth none"),
    *("a secret.txt passwords.csv tokens", "mpirun -x API_KEY -np 2 a", "mkdir -p out"),
    *("a https://host:8080/a@b", "git clone ssh://git@host/x", "scp me@host:file ."),
    *("docker run image:1.2@sha256:ab12", "a --compass north --lowpass 440.125e3"),
    *("docker run -u 1000:1000 x", "python -u a.py", "env PWD=/x OMP_NUM_THREADS=4 a"),
    *("a --probe auth:login", "gen_key out.dat", "a --passes=30000 --keys=a,b", "a '' \"it's\""),
]


def in_shells(line):
    """Its words, and then the same inside one, two and three shells."""
    yield shlex.split(line)
    for _ in range(3):
        yield ["sh", "-c", line]
        line = shlex.join(["bash", "-ec", line])


def assert_is_hidden(words):
    safe = redaction.command(words)
    assert SECRET not in " ".join(safe) and redaction.REDACTED in " ".join(safe)
    assert redaction.command(safe) == safe and safe[0] == words[0]
    assert SECRET not in redaction.text(shlex.join(words))


@pytest.mark.parametrize("line", WITH_SECRETS)
def test_a_secret_is_replaced_however_deep_in_shells(line):
    for words in in_shells(line.replace("@@", SECRET)):
        assert_is_hidden(words)


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_secret_is_found_in_a_shells_own_syntax(script):
    assert_is_hidden(["sh", "-c", script.replace("@@", SECRET)])


@pytest.mark.parametrize("line", ORDINARY)
def test_ordinary_arguments_are_kept(line):
    for words in in_shells(line):
        assert redaction.command(words) == words


def test_the_rest_of_a_script_stays_as_it_was_written():
    script = 'API_KEY={} ./a  "my input" --token {} -n 4 >log; curl https://{}@host/x'
    safe = redaction.command(["sh", "-c", script.format("a1b2c", "d3e4f", "me:g5h6")])
    assert safe == ["sh", "-c", script.format(*["REDACTED"] * 3)]


def test_settings_are_judged_by_name_and_by_value():
    given = {"TAU_DB_PASSWORD": "1234", "TAU_METADATA": "<a=1:token=b1c2d>", "TAU_TRACE": "1"}
    safe = {"TAU_DB_PASSWORD": "REDACTED", "TAU_METADATA": "<a=1:token=REDACTED", "TAU_TRACE": "1"}
    assert redaction.settings(given) == safe


@pytest.mark.parametrize(
    "unit",
    ["a", "a=", "'", '"', "\\", "a://", "a://b:", 'a="', "$(", "token", "-a=", "eyJ", "a ", "aA"],
)
def test_a_huge_odd_argument_is_no_trouble(unit):
    """Each would take hours if a pattern went back over the text."""
    word = unit * 200_000
    assert redaction.command([f"--password={word}", word])[0] == "--password=REDACTED"
