/* Fills, joins and sorts a small SQLite database, the same way on every run. */
#include <sqlite3.h>
#include <stdio.h>

static int print_row(void *unused, int count, char **values, char **names)
{
	for (int i = 0; i < count; i++)
		printf("%s%c", values[i] ? values[i] : "null", i + 1 < count ? '|' : '\n');
	return 0;
}

int main(void)
{
	static const char script[] =
		"create table item(id integer primary key, kind, name text, price real);"
		"with recursive n(i) as (select 1 union all select i + 1 from n where i < 2000)"
		" insert into item select i, i % 17, printf('item %d', i * 7919 % 2003), i / 8.0 from n;"
		"create index by_name on item(name);"
		"update item set price = price * 2 where name like '%7%';"
		"delete from item where id % 11 = 0;"
		"select kind, count(*), sum(price), max(name) from item group by kind order by 3 desc;"
		"select a.id, json_object('next', b.name), rank() over (order by b.price)"
		" from item a join item b on b.id = a.id + 1 where a.kind = 3 limit 20;"
		"select * from missing;";
	sqlite3 *database;

	sqlite3_open(":memory:", &database);

	int status = sqlite3_exec(database, script, print_row, NULL, NULL);

	puts(sqlite3_errmsg(database));
	sqlite3_close(database);
	return status;
}
