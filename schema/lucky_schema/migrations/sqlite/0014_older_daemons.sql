-- A daemon of version 0.1 that is still running would push rows without their newer columns, and
-- past the newer privacy rules. Before each batch it saves the file's link if that differs from its
-- own, which has no `format`. So this trigger stops it before it sends or stores anything.
update lucky_state set value = json_set(value, '$.format', 14) where key = 'link';

create trigger link_has_format before insert on lucky_state
when new.key = 'link' and json_extract(new.value, '$.format') is null
begin select raise(abort, 'The file was upgraded while lucky-local 0.1 was syncing it. Restart that daemon or program with the new version.'); end;
