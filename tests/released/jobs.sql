-- Insert a row with a payload, and the worker posts it. A job that is delivered is deleted.
create table jobs (
    id         bigint generated always as identity primary key,
    payload    jsonb       not null,
    run_at     timestamptz not null default now(),
    attempts   integer     not null default 0,
    last_error text
);
create index on jobs (run_at);
