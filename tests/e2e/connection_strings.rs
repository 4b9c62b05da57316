//! A connection string must take `psql` and the host to the same server with the same protection, or neither.

use harness::{Postgres, Scene, guest};

use crate::support::scene;

const WHERE_AM_I: &str = "select concat_ws(' ', current_setting('port'), host(inet_server_addr()), current_user, \
    current_database(), current_setting('work_mem'), current_setting('timezone'), ssl, version, client_dn) \
    from pg_stat_ssl where pid = pg_backend_pid()";

pub const CERTIFICATES: &str = r#"set -e; umask 077
    new="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    own() { openssl req -x509 $new -subj "/CN=$2" -keyout $1.key -out $1.crt; }
    issue() {
        openssl req $new -subj "/CN=$2" -keyout $1.key -out $1.csr
        echo "$4" > $1.ext
        openssl x509 -req -in $1.csr -CA $3.crt -CAkey $3.key ${4:+-extfile $1.ext} -out $1.crt
        if [ $3 != root ]; then cat $3.crt >> $1.crt; fi
    }
    own root root; own other root; own self localhost
    issue named unused root subjectAltName=DNS:localhost
    issue elsewhere localhost root subjectAltName=DNS:db.example.com
    issue by-address unused root subjectAltName=IP:127.0.0.1
    issue common-name localhost root basicConstraints=CA:FALSE
    issue plain localhost root
    issue middle middle root basicConstraints=critical,CA:TRUE
    issue chained localhost middle
    issue forged localhost named
    issue client alice root"#;

/// Each line is `yes` or `no` for whether it connects, any variables, a bar, and the string.
#[track_caller]
fn agree(scene: &Scene, table: &str) {
    let mut wrong = Vec::new();
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (words, string) = line.split_once(" | ").unwrap();
        let variables = words.split_whitespace().filter_map(|word| word.split_once('='));
        let (mut psql, mut host) = (scene.program("psql"), scene.run(guest("puppet"), "--max-iterations 1"));
        for command in [&mut psql, &mut host.0] {
            command.env("HOME", scene.path("home")).envs(variables.clone());
        }
        let theirs = psql.args(["-XwAtc", WHERE_AM_I, "-d", string]).output().unwrap();
        let expected = theirs.status.success().then(|| String::from_utf8_lossy(&theirs.stdout).trim().to_owned());
        let mut host = host.args(&["--postgres", string, "--", &format!("sql.query {WHERE_AM_I}")]).start();
        host.process.wait();
        let log = host.log();
        let ours =
            log.omits(Postgres::PASSWORD).output().first().and_then(|row| row.split('"').nth(1)).map(str::to_owned);
        if ours != expected || ours.is_some() != words.starts_with("yes") {
            let last =
                log.records.iter().rev().find(|record| record["level"] != "info").map(|record| record.text("message"));
            wrong.push(format!(
                "{line}\n  psql: {expected:?} {}\n  host: {ours:?} {last:?}",
                String::from_utf8_lossy(&theirs.stderr)
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn write_private(scene: &Scene, name: &str, contents: &str) {
    scene.write(name, contents);
    scene.shell(&format!("chmod 600 {name}")).exits(0);
}

fn serve_tls(scene: &Scene, postgres: &mut Postgres, certificate: &str, rules: &str) {
    let files = [
        ("server.crt", scene.read(&format!("{certificate}.crt"))),
        ("server.key", scene.read(&format!("{certificate}.key"))),
        ("root.crt", scene.read("root.crt")),
        ("pg_hba.conf", format!("{rules}\nhost all all all scram-sha-256")),
    ];
    postgres.restart_with(&files, &["--ssl=on", "--ssl_ca_file=root.crt"]);
}

#[test]
fn on_where_to_go_and_as_whom() {
    let (scene, mut primary) = (scene(), Postgres::start());
    let folder = primary.folder().display().to_string();
    primary.restart_with(&[], &["-k", &folder]);
    primary.connect().run("create role \"o:d d\" login password 'p@:/ +\\é'");
    let replica = primary.replica();
    let (a, b, dead) = (primary.port, replica.port, harness::free_port());
    let (me, at) = ("postgres://postgres:hunter2@", "postgres://postgres@localhost");
    write_private(
        &scene,
        "home/.pgpass",
        &format!("# mine\nlocalhost:{a}:*:postgres:wrong\n*:{b}:postgres:*:hunter2\r\n"),
    );
    write_private(&scene, "odd", "*:*:*:o\\:d d:p@\\:/ +\\\\é\n");
    scene.write("open", "*:*:*:*:hunter2\n");
    scene.write(
        "home/.pg_service.conf",
        format!("[other]\nport=1\n[mine]\n# here\nhost=localhost\nport={b}\nuser=postgres\n"),
    );
    agree(&scene, &format!("
        yes | {me}127.0.0.1:{a}/postgres?port={b}
        yes | {me}127.0.0.2:{a}?host=127.0.0.1
        yes | {me}db.invalid:{a}?hostaddr=127.0.0.1
        no  | {me}localhost:{a}?hostaddr=localhost
        no  | {me}localhost,localhost:{a}?hostaddr=127.0.0.1
        yes | {me}localhost:{a}/nowhere?dbname=template1&options=-c%20work_mem%3D77kB&
        no  | {me}localhost:{a}?options=-c+work_mem%3D77kB
        no  | {me}localhost:{a}?options=-cwork_mem=77kB
        yes | postgresql://o%3Ad%20d:p%40:%2F%20+%5C%C3%A9@localhost:{a}/postgres
        no  | postgres://postgres:hunter2%@localhost:{a}
        yes | {me}/postgres?host={folder}&port={a}&sslmode=require
        yes | host = localhost port={a} user='o:d d' password='p@:/ +\\\\é' dbname=postgres
        no  | host=localhost port={a} user='postgres
        yes | {me}localhost:{dead},localhost:{b}
        no  | {me}localhost,localhost,localhost?port={a},{b}
        no  | {me}localhost:65536
        yes | {me}localhost:{b},localhost:{a}?target_session_attrs=primary
        yes | {me}localhost:{b},localhost:{a}?target_session_attrs=read-write
        yes | {me}localhost:{a},localhost:{b}?target_session_attrs=standby
        yes | {me}localhost:{a},localhost:{b}?target_session_attrs=read-only
        yes | {me}localhost:{a},localhost:{b}?target_session_attrs=prefer-standby
        yes | {me}localhost:{dead},localhost:{a}?target_session_attrs=prefer-standby
        no  | {me}localhost:{a}?target_session_attrs=standby
        yes | {me}localhost:{a}?keepalives=1&keepalives_idle=5&keepalives_interval=2&keepalives_count=5&tcp_user_timeout=9000
        yes | {me}localhost:{a}?gssencmode=disable&connect_timeout=0&client_encoding=utf8&application_name=mine
        no  | {me}localhost:{a}?gssencmode=require
        no  | {me}localhost:{a}?connect_timeout=5s
        no  | {me}localhost:{a}?schema=public
        no  | {me}localhost:{a}?channel_binding=require
        no  | {me}localhost:{a}?ssl=true
        no  | {me}localhost:{a}?requiressl=1
        yes PGHOST=localhost PGPORT={b} PGUSER=postgres PGPASSWORD=hunter2 PGDATABASE=template1 | postgres://
        yes PGPORT={b} PGOPTIONS=-cwork_mem=88kB PGTZ=Asia/Tokyo | {me}localhost:{a}
        no  PGSSLMODE=verify-full | {me}localhost:{a}
        no  PGREQUIRESSL=1 | {me}localhost:{a}
        yes PGSSLMODE=verify-full | {me}localhost:{a}?sslmode=disable
        yes | {at}:{b}
        no  | {at}:{b}/template1
        no  | {at}:{a},localhost:{b}
        yes PGPASSFILE=odd | postgres://o%3Ad%20d@localhost:{a}/postgres
        no  | {at}:{a}?passfile=open
        yes PGPORT={a} | postgres://?service=mine
        yes PGSERVICE=mine | {me}:{a}
        no  PGSERVICE=missing | {me}localhost:{a}
    "));
}

#[test]
fn on_which_certificates_to_trust() {
    let (scene, mut postgres) = (scene(), Postgres::start());
    scene.shell(CERTIFICATES).exits(0);
    let url = postgres.url();
    let by_address = url.replace("localhost", "127.0.0.1");
    // Whether its chain leads to the root, and whether it is for the name and for the address.
    for (certificate, root, [is_trusted, has_name, has_address]) in [
        ("named", "root", ["yes", "yes", "no"]),
        ("elsewhere", "root", ["yes", "no", "no"]),
        ("by-address", "root", ["yes", "no", "yes"]),
        ("common-name", "root", ["yes", "yes", "no"]),
        ("plain", "root", ["yes", "yes", "no"]),
        ("chained", "root", ["yes", "yes", "no"]),
        ("self", "self", ["yes", "yes", "no"]),
        ("forged", "root", ["no", "no", "no"]),
    ] {
        println!("with {certificate}");
        serve_tls(&scene, &mut postgres, certificate, "");
        agree(
            &scene,
            &format!(
                "
            yes | {url}
            yes | {url}?sslmode=require&channel_binding=require&ssl_max_protocol_version=TLSv1.2
            yes | {url}?sslrootcert=other.crt
            no  | {url}?sslmode=require&sslrootcert=other.crt
            no  SSL_CERT_FILE={root}.crt | {url}?sslmode=verify-full&sslrootcert=other.crt
            no  SSL_CERT_FILE={root}.crt | {url}?sslmode=verify-ca
            {is_trusted} | {url}?sslmode=verify-ca&sslrootcert={root}.crt
            {has_name} PGSSLMODE=verify-full PGSSLROOTCERT={root}.crt | {url}
            {has_name} | {by_address}?host=localhost&hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={root}.crt
            {has_address} | {by_address}?sslmode=verify-full&sslrootcert={root}.crt
        "
            ),
        );
    }
    scene.write("home/.postgresql/root.crt", scene.read("other.crt"));
    agree(&scene, &format!("no | {url}?sslmode=require"));
}

#[test]
fn on_how_to_log_in() {
    let (scene, mut postgres) = (scene(), Postgres::start());
    scene.shell(CERTIFICATES).exits(0);
    scene.shell("cp client.key open.key && chmod 644 open.key").exits(0);
    postgres.connect().run(
        "create role alice login; create role trusted login; create role secure login; create role insecure login;
         create role clear login password 'x'; set password_encryption = md5; create role old login password 'x'",
    );
    let rules =
        "hostssl all alice all cert\nhost all trusted all trust\nhost all clear all password\nhost all old all md5
        hostssl all secure all trust\nhostnossl all insecure all trust\nhost all alice,secure,insecure all reject";
    serve_tls(&scene, &mut postgres, "named", rules);
    let at = format!("localhost:{}/postgres", postgres.port);
    agree(
        &scene,
        &format!(
            "
        yes | postgres://alice@{at}?sslcert=client.crt&sslkey=client.key
        no  | postgres://alice@{at}?sslcert=client.crt&sslkey=open.key
        no  | postgres://alice@{at}
        yes | postgres://clear:x@{at}
        yes | postgres://old:x@{at}
        no  | postgres://old:y@{at}
        no  | postgres://old:x@{at}?channel_binding=require
        no  | postgres://trusted@{at}?channel_binding=require
        yes | postgres://trusted@{at}?sslmode=allow
        yes | postgres://secure@{at}?sslmode=allow
        yes | postgres://insecure@{at}
        no  | postgres://insecure@{at}?sslmode=require
    "
        ),
    );

    // These came after the oldest psql that the tests run with.
    let query = |user: &str, options: &str, status| {
        scene
            .puppet(&format!("--max-iterations 1 --postgres postgres://{user}@{at}?{options}"), &["sql.quiet select"])
            .exits(status)
    };
    query("postgres:hunter2", "require_auth=scram-sha-256&load_balance_hosts=random", 0);
    query("clear:x", "require_auth=!password,!md5", 1).mentions("require_auth forbids");
    query("trusted", "require_auth=scram-sha-256", 1).mentions("require_auth forbids");
    query("alice", "sslcert=client.crt&sslkey=client.key&sslcertmode=disable", 1);
    query("trusted", "sslrootcert=system", 1).mentions("UnknownIssuer");
    query("trusted", "sslrootcert=system&sslmode=require", 2).mentions("verify-full");
}

#[test]
fn what_is_not_supported_is_refused_by_name_with_advice() {
    let scene = scene();
    for (options, advice) in [
        ("schema=app", "search_path"),
        ("pgbouncer=true", "remove it"),
        ("sslmod=require", "did you mean sslmode"),
        ("sslcrl=list.pem", "sslcrl is not supported"),
        ("replication=database", "replication"),
        ("client_encoding=LATIN1", "UTF8"),
        ("application_name=mine --db-connection-budget 2", "remove application_name"),
    ] {
        scene.puppet(&format!("--postgres postgres://localhost?{options}"), &[]).exits(2).mentions(advice);
    }
    scene.puppet("--postgres postgres://localhost", &[]).env("PGREQUIREPEER", "me").exits(2).mentions("PGREQUIREPEER");
}
