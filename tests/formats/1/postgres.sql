-- State as format 1 stores it. Never edit this: every later release must open it.
create table wasm_iterate_state (namespace text, loop text, key bytea, value bytea not null, primary key (namespace, loop, key));
insert into wasm_iterate_state values ('wasm-iterate', 'puppet', 'cursor', 'page 7');
create table wasm_iterate_format as select 1 as version;
