//! A database on a real server that lasts for one run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use bytes::Bytes;

use crate::config::toml_text::read_text;
use crate::config::{Input, Scalar, Secret, Size};
use crate::digest::unique_number;
use crate::postgres::{Pool, Purpose, Statement, Target};
use crate::scenario::{Expect, ScenarioFile};
use crate::script::RealDatabase;
use crate::tls::Trust;

const CONNECTIONS: u32 = 20;
const MAX_SETUP_SIZE: Size = Size(32 << 20);

/// For each table, a statement that gives its rows without the times, UUIDs and serial numbers in which runs differ.
const TABLES: &str =
    "select attrelid::regclass::text, format('select (to_jsonb(t) - %L::text[])::text from %s t order by 1',
        coalesce(array_agg(attname) filter (where attidentity <> '' or pg_get_expr(adbin, adrelid) like 'nextval%'
            or atttypid = any('{timestamptz,timestamp,time,timetz,uuid}'::regtype[])), '{}'), attrelid::regclass)
    from pg_stat_user_tables join pg_attribute on attrelid = relid
        left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    where attnum > 0 and schemaname not like 'pg\\_temp%' group by attrelid";

pub type Rows = Vec<Vec<Option<Bytes>>>;

pub struct ScratchDatabase {
    name: String,
    server: Arc<Pool>,
    /// The plugin's, which may leave its connections in any state.
    plugins: Arc<Pool>,
    own: Arc<Pool>,
}

impl ScratchDatabase {
    pub async fn create(url: &Input, file: &ScenarioFile) -> anyhow::Result<Self> {
        let url = Secret::read(url, folder_of(file)).map_err(|problem| anyhow!("postgres: url: {problem}"))?.reveal();
        Target::parse(&url, &Trust::default()).context("postgres: url")?;
        let name = format!("wasm_iterate_test_{:016x}", unique_number());
        // In either spelling, a later keyword overrides an earlier.
        let joint = match (url.trim_start().starts_with("postgres"), url.contains('?')) {
            (true, true) => '&',
            (true, false) => '?',
            (false, _) => ' ',
        };
        let own_url = format!("{}{joint}dbname={name}", url.trim().trim_end_matches('&'));
        let (server, plugins, own) = (pool(&url), pool(&own_url), pool(&own_url));
        let created = server.run(&Statement::new(&format!("create database {name}"), [])).await;
        created.context("postgres: cannot make a database for the scenario; its user needs CREATEDB")?;
        Ok(Self { name, server, plugins, own })
    }

    pub async fn set_up(&self, file: &ScenarioFile) -> anyhow::Result<()> {
        let Some(postgres) = &file.scenario.postgres else { return Ok(()) };
        for path in &postgres.setup_files {
            let sql = read_text(&folder_of(file).join(path), MAX_SETUP_SIZE, "split it")?;
            self.run_script(&sql).await.with_context(|| format!("postgres: {}", path.display()))?;
        }
        self.run_script(&postgres.setup).await.context("postgres: setup")
    }

    pub fn for_script(&self) -> RealDatabase {
        RealDatabase { pool: self.plugins.clone(), runtime: tokio::runtime::Handle::current() }
    }

    /// By statement, or where none is expected, by table.
    pub async fn rows(&self, expect: &Expect) -> anyhow::Result<BTreeMap<String, Rows>> {
        self.plugins.retire_all();
        let mut statements: Vec<_> = expect.rows.keys().map(|sql| (sql.clone(), sql.clone())).collect();
        if statements.is_empty() {
            let tables = self.own.run(&Statement::new(TABLES, [])).await?;
            let table = |row| Some((tables.text(row, 0)?.to_owned(), tables.text(row, 1)?.to_owned()));
            statements.extend((0..tables.rows.len()).filter_map(table));
        }
        let mut all = BTreeMap::new();
        for (name, sql) in statements {
            let reply = self.own.run(&Statement::new(&sql, [])).await.with_context(|| format!("rows: {name}"))?;
            all.insert(name, reply.rows.to_cells(|cell| cell));
        }
        Ok(all)
    }

    pub async fn remove(self) -> anyhow::Result<()> {
        let Self { name, server, plugins, own } = self;
        drop((plugins, own));
        let dropped = server.run(&Statement::new(&format!("drop database {name} with (force)"), [])).await;
        dropped.map(drop).with_context(|| format!("postgres: cannot drop the scenario's database, {name}"))
    }

    /// A prepared statement can be only one, but what PL/pgSQL executes can be several.
    async fn run_script(&self, sql: &str) -> anyhow::Result<()> {
        let (sql, tag) = (sql.trim_start_matches('\u{feff}'), &self.name);
        self.own
            .run(&Statement::new(&format!("do $do_{tag}$ begin execute ${tag}${sql}\n${tag}$; end $do_{tag}$"), []))
            .await?;
        Ok(())
    }
}

fn pool(url: &str) -> Arc<Pool> {
    let purpose = Purpose { application_name: "wasm-iterate test".into(), longest_transaction: None };
    Pool::new(url.into(), Trust::default(), purpose, CONNECTIONS, Default::default())
}

fn folder_of(file: &ScenarioFile) -> &Path {
    file.path.parent().unwrap_or(Path::new(""))
}
