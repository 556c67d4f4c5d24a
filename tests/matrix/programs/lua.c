/* Lua compiles and runs a script, with closures, patterns, a sort and a garbage collection. */
#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <stdlib.h>

#include "driver.h"

static const char script[] =
	"local fails = ...\n"
	"local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end\n"
	"local words = {}\n"
	"for word in ('the quick brown fox jumps over a lazy dog'):gmatch('%a+') do\n"
	"  words[#words + 1] = ('%s:%d'):format(word:upper(), fib(#word))\n"
	"end\n"
	"table.sort(words, function(a, b) return a > b end)\n"
	"local text = table.concat(words, ' '):gsub('FOX', function() checkpoint() return 'cat' end)\n"
	"if fails then text = text .. select(2, pcall(string.gsub, text, 'DOG', error)) end\n"
	"collectgarbage()\n"
	"return #text\n";

static int call_checkpoint(lua_State *state)
{
	checkpoint();
	return 0;
}

unsigned long workload(bool fails)
{
	lua_State *state = luaL_newstate();

	luaL_requiref(state, LUA_GNAME, luaopen_base, 1);
	luaL_requiref(state, LUA_STRLIBNAME, luaopen_string, 1);
	luaL_requiref(state, LUA_TABLIBNAME, luaopen_table, 1);
	lua_register(state, "checkpoint", call_checkpoint);
	if (luaL_loadstring(state, script) != LUA_OK)
		abort();
	lua_pushboolean(state, fails);
	lua_call(state, 1, 1);
	unsigned long length = lua_tointeger(state, -1);

	lua_close(state);
	return length;
}
