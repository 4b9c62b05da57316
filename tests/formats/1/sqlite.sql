-- State as format 1 stores it. Never edit this: every later release must open it.
create table state (loop text not null, key text not null, value blob not null, primary key (loop, key));
insert into state values ('puppet', 'cursor', cast('page 7' as blob));
pragma user_version = 1;
