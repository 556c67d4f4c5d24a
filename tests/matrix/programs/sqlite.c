/* SQLite fills and queries a table in memory. Its errors are returned, so nothing is unwound. */
#include <sqlite3.h>
#include <stdlib.h>

#include "driver.h"

static const char script[] =
	"CREATE TABLE t(n INTEGER PRIMARY KEY, word TEXT);"
	"WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 20)"
	"  INSERT INTO t SELECT n, printf('w%d', n * n % 7) FROM c;"
	"SELECT word, sum(n) FROM t GROUP BY word ORDER BY 2;"
	"SELECT checkpoint() FROM t WHERE n = 3;";

static void call_checkpoint(sqlite3_context *context, int count, sqlite3_value **values)
{
	checkpoint();
	sqlite3_result_int(context, 1);
}

static int add_row(void *sum, int count, char **values, char **names)
{
	*(unsigned long *)sum = *(unsigned long *)sum * 3 + strtoul(values[count - 1], NULL, 10);
	return 0;
}

unsigned long workload(bool fails)
{
	unsigned long sum = 0;
	sqlite3 *database;

	if (sqlite3_open(":memory:", &database) ||
	    sqlite3_create_function(database, "checkpoint", 0, SQLITE_UTF8, NULL, call_checkpoint,
				    NULL, NULL) ||
	    sqlite3_exec(database, script, add_row, &sum, NULL))
		abort();
	if (fails)
		sum += sqlite3_exec(database, "SELECT missing FROM t", NULL, NULL, NULL);
	sqlite3_close(database);
	return sum;
}
