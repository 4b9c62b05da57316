-- A job queue. Running this makes the table, or upgrades an older one with its rows. It is safe to run again.
--
--   insert into jobs (payload) values ('{"order": 7}');
--   insert into jobs (payload, run_at, key) values ('{}', now() + '1 hour', 'digest-7') on conflict do nothing;
--
-- A job that succeeds is deleted. One that has used up its attempts stays, with dead_at set.

create table if not exists jobs (
    id         bigint generated always as identity primary key,
    payload    jsonb       not null,
    -- When it is next due. While it is leased, that is when the lease ends.
    run_at     timestamptz not null default now(),
    -- Those that have failed.
    attempts   integer     not null default 0,
    last_error text
);

alter table jobs
    add if not exists queue        text    not null default 'default',
    -- Of the jobs of one queue that are not dead, only one has each key.
    add if not exists key          text,
    add if not exists max_attempts integer not null default 25,
    add if not exists dead_at      timestamptz,
    add if not exists lease        bigint,
    -- It was leased by itself, so that it alone is to blame if its handler never returns.
    add if not exists is_alone     boolean not null default false,
    -- That has happened, so it joins no batch again.
    add if not exists was_lost     boolean not null default false,
    -- Vacuum by the number of finished jobs, however many delayed or dead ones there are.
    set (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);

-- Older tables had no limit, so their jobs get a whole one from here.
update jobs set max_attempts = attempts + 25 where to_regclass('jobs_run_at_idx') is not null and attempts > 0;
drop index if exists jobs_run_at_idx;

create index if not exists jobs_due on jobs (queue, run_at, id) where dead_at is null;
create unique index if not exists jobs_key on jobs (queue, key) where key is not null and dead_at is null;

create or replace function jobs_notify() returns trigger language plpgsql as $$
begin
    notify jobs;
    return null;
end $$;

drop trigger if exists jobs_notify on jobs;
create trigger jobs_notify after insert on jobs execute function jobs_notify();

-- Counts a failed attempt of a job under this lease. The next is put off twice as long each time, up to about an hour.
create or replace function fail_job(job_id bigint, its_lease bigint, why text, is_fatal boolean)
returns void language sql as $$
    update jobs set
        attempts = attempts + 1,
        last_error = left(why, 2000),
        lease = null,
        dead_at = case when is_fatal or attempts + 1 >= max_attempts then now() end,
        run_at = case when is_fatal or attempts + 1 >= max_attempts then 'infinity'
                      else now() + interval '1 second' * 2 ^ least(attempts, 12) end
    where id = job_id and lease is not distinct from its_lease
$$;

-- Leases the jobs that have been due longest. Plans are fixed, since a queue's statistics are always out of date.
create or replace function lease_jobs(queue_name text, most integer, lease_ms integer)
returns table (job_id bigint, job_lease bigint, job_attempt integer, job_payload text)
language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
    -- A result may have 32 MiB.
    largest_payload constant integer := 33000000;
    largest_batch constant integer := 8000000;
    due record;
    taken tid[] := '{}';
    bytes integer := 0;
    -- Until a vacuum, the index starts with entries of finished jobs. So a session goes on from where it last was, and
    -- starts over each second, or when it finds nothing.
    this_second constant text := date_trunc('second', now() at time zone 'UTC') || queue_name;
    bookmark text[] := nullif(current_setting('jobs.bookmark', true), '');
    from_time timestamptz;
    from_id bigint;
    looks_again boolean := true;
    ignored text;
begin
    bookmark := case when bookmark[1] = this_second then bookmark end;
    while looks_again and taken = '{}' loop
        from_time := coalesce(to_timestamp(bookmark[2]::float8), '-infinity');
        from_id := coalesce(bookmark[3]::bigint, -9223372036854775807);
        looks_again := bookmark is not null;
        bookmark := null;
        for due in
            select ctid, id, payload, run_at, attempts, lease, is_alone, was_lost or lease is not null as must_be_alone
            from jobs
            where queue = queue_name and (run_at, id) >= (from_time, from_id) and run_at <= now() and dead_at is null
            order by run_at, id limit most for update skip locked
        loop
            job_payload := due.payload;
            if due.lease is not null and due.is_alone then
                perform fail_job(due.id, due.lease, 'its handler hung or crashed, or its host was lost', false);
                update jobs set was_lost = true where id = due.id;
                looks_again := true;
            elsif octet_length(job_payload) > largest_payload then
                perform fail_job(due.id, due.lease, 'its payload has more than 33 MB', true);
                looks_again := true;
            else
                -- Nobody knows which job of a lost batch was at fault, so each gets a try by itself.
                bytes := bytes + octet_length(job_payload);
                exit when taken <> '{}' and (due.must_be_alone or bytes > largest_batch);
                taken := taken || due.ctid;
                from_time := due.run_at;
                job_id := due.id;
                job_lease := txid_current();
                job_attempt := due.attempts + 1;
                return next;
                exit when due.must_be_alone;
            end if;
        end loop;
    end loop;
    if taken <> '{}' then
        update jobs set lease = job_lease, run_at = now() + lease_ms * interval '1 ms', is_alone = cardinality(taken) = 1
        where ctid = any(taken);
        -- A lease that a crash of Postgres loses only brings its jobs back sooner, so it need not wait for the disk.
        ignored := set_config('synchronous_commit', 'off', true);
        bookmark := array[this_second, date_part('epoch', from_time)::text, job_id::text];
    end if;
    ignored := set_config('jobs.bookmark', coalesce(bookmark::text, ''), false);
end $$;

-- A worker's host calls this for as long as the worker lives. It waits for no lock, so it cannot meet finish_jobs in a
-- deadlock.
create or replace function renew_jobs(its_lease bigint, ids bigint[], lease_ms integer) returns void language sql as $$
    update jobs set run_at = now() + lease_ms * interval '1 ms'
    where id = any(array(select id from jobs where id = any(ids) and lease = its_lease for update skip locked))
$$;

-- Ends a lease. Failures are a JSON list of objects with id, why and is_fatal.
create or replace procedure finish_jobs(its_lease bigint, succeeded bigint[], failures jsonb)
language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
begin
    -- The work is done, even if the lease has meanwhile passed to another.
    delete from jobs where id = any(succeeded);
    if failures <> '[]' then
        perform fail_job(id, its_lease, why, is_fatal)
        from jsonb_to_recordset(failures) as (id bigint, why text, is_fatal boolean);
    end if;
end $$;
