#include "view/top/screen.h"

#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <termios.h>
#include <unistd.h>

#include "base/embed.h"
#include "base/stop.h"
#include "base/text.h"

/* Last, because it makes macros of common words. */
#include <term.h>

EMBED_TEXT(xterm_description, "xterm-256color");

/* ncurses has one screen, and a signal handler can reach nothing else. */
static struct {
	bool is_open;
	bool is_unknown;
	bool is_unicode;
	bool has_colour;
	struct termios modes;
	char leaving[256];
} terminal;

/* Servers often know no newer terminal, and containers none at all. Most are like xterm. */
static bool can_fill_screen(void)
{
	const char *type = getenv("TERM");
	int found;

	if (setupterm(NULL, STDOUT_FILENO, &found) == OK)
		return cursor_address;
	terminal.is_unknown = found <= 0 && type && *type && strcmp(type, "dumb") != 0;
	return terminal.is_unknown;
}

int screen_check(struct error *err)
{
	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
		return fail_with(err, "run it in a terminal, or use --matrix -i 1 for plain text",
				 "top needs a terminal");
	if (!can_fill_screen())
		return fail_with(
			err, "set TERM to the terminal's type, such as xterm, or use --matrix -i 1",
			"this terminal cannot show a full screen");
	return 0;
}

static void restore_suddenly(void)
{
	if (terminal.is_open &&
	    write(STDOUT_FILENO, terminal.leaving, strlen(terminal.leaving)) >= 0)
		tcsetattr(STDIN_FILENO, TCSANOW, &terminal.modes);
}

void screen_open(void)
{
	const char *no_colour = getenv("NO_COLOR");

	/* A launched command has its environment by now. */
	if (terminal.is_unknown) {
		setenv("TERM", "xterm-256color", true);
		setenv("TERMINFO", xterm_description, true);
	}
	setlocale(LC_CTYPE, "");
	terminal.is_unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
	tcgetattr(STDIN_FILENO, &terminal.modes);
	initscr();
	for (const char *const *part = (const char *[]){exit_attribute_mode, keypad_local,
							cursor_normal, exit_ca_mode},
			       *const *end = part + 4;
	     part < end; part++)
		snprintf(terminal.leaving + strlen(terminal.leaving),
			 sizeof(terminal.leaving) - strlen(terminal.leaving), "%s",
			 *part ? *part : "");
	terminal.is_open = true;
	before_sudden_exit(restore_suddenly);
	cbreak();
	noecho();
	curs_set(0);
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(25);
	terminal.has_colour = !(no_colour && *no_colour) && has_colors() && start_color() == OK &&
			      use_default_colors() == OK;
	if (terminal.has_colour) {
		init_pair(INK_CHART, COLOR_CYAN, -1);
		init_pair(INK_WARNING, COLOR_YELLOW, -1);
	}
}

void screen_close(void)
{
	if (terminal.is_open)
		endwin();
	terminal.is_open = false;
}

int screen_rows(void)
{
	return LINES;
}

int screen_columns(void)
{
	return COLS;
}

void screen_clear(void)
{
	erase();
}

void screen_show(void)
{
	/* A terminal that was stopped with Ctrl-S must not hold the run up. */
	if (poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, 0) > 0)
		refresh();
}

/* A question mark for each character that the locale lacks. */
static void reduce_to_ascii(char *text)
{
	char *to = text;

	for (const unsigned char *at = (unsigned char *)text; *at; at++)
		if (*at < 0x80 || *at >= 0xc0)
			*to++ = (char)(*at < 0x80 ? *at : '?');
	*to = '\0';
}

void screen_put(int row, int column, int width, enum ink ink, const char *text)
{
	static const attr_t styles[] = {
		[INK_HEADING] = A_BOLD, [INK_CHOSEN] = A_REVERSE, [INK_WARNING] = A_BOLD};
	int room = MIN(abs(width), COLS - column);
	char *shown CLEANUP(free) = copy_string(text);

	if (room <= 0 || row < 0 || row >= LINES)
		return;
	if (!terminal.is_unicode)
		reduce_to_ascii(shown);
	shown[text_fitting_length(shown, (size_t)room)] = '\0';

	int padding = room - (int)text_columns(shown);

	attrset(styles[ink] | (terminal.has_colour && ink >= INK_CHART ? COLOR_PAIR(ink) : 0));
	mvprintw(row, column, "%*s%s%*s", width < 0 ? padding : 0, "", shown,
		 width < 0 ? 0 : padding, "");
}

const char *screen_bar(double share)
{
	static const char *const bars[2][9] = {{" ", "_", "_", ".", "-", "-", "=", "*", "#"},
					       {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}};

	return bars[terminal.is_unicode][share > 0 ? (int)ceil(8 * MIN(share, 1)) : 0];
}

const char *screen_shade(double share)
{
	static const char *const shades[2][5] = {{" ", ".", ":", "*", "#"},
						 {" ", "░", "▒", "▓", "█"}};

	return shades[terminal.is_unicode][share > 0 ? (int)ceil(4 * MIN(share, 1)) : 0];
}

int screen_read_key(void)
{
	static const int keys[][2] = {
		{KEY_UP, SCREEN_UP},
		{KEY_DOWN, SCREEN_DOWN},
		{KEY_LEFT, SCREEN_LEFT},
		{KEY_RIGHT, SCREEN_RIGHT},
		{KEY_PPAGE, SCREEN_PAGE_UP},
		{KEY_NPAGE, SCREEN_PAGE_DOWN},
		{KEY_HOME, SCREEN_HOME},
		{KEY_END, SCREEN_END},
		{KEY_BACKSPACE, SCREEN_ERASE},
		{'\b', SCREEN_ERASE},
		{0x7f, SCREEN_ERASE},
		{KEY_ENTER, '\n'},
		{ERR, KEY_NONE},
	};
	struct pollfd input = {.fd = STDIN_FILENO};

	if (poll(&input, 1, 0) > 0)
		return SCREEN_GONE;

	int key = getch();

	for (size_t i = 0; i < COUNT_OF(keys); i++)
		if (key == keys[i][0])
			return keys[i][1];
	return key > 0xff ? SCREEN_OTHER : key;
}
