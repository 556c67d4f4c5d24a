/*
 * ncurses waits whenever the terminal does not read, as after Ctrl-S, and the run loop must not. So
 * a thread of its own does all that touches the terminal. It paints the latest frame that it was
 * handed, and passes the keys back through a pipe.
 */
#include "view/top/screen.h"

#include <curses.h>
#include <fcntl.h>
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <termios.h>
#include <unistd.h>

#include "base/embed.h"
#include "base/parallel.h"
#include "base/stop.h"
#include "base/text.h"

/* Last, because it makes macros of common words. */
#include <term.h>

EMBED_TEXT(xterm_description, "xterm-256color");

struct piece {
	int row;
	int column;
	int width;
	enum ink ink;
	char *text;
};

typedef VEC(struct piece) frame;

/* ncurses has one screen, and a signal handler can reach nothing else. */
static struct {
	bool is_open;
	bool is_unknown;
	bool is_unicode;
	bool has_colour;
	struct termios modes;
	char leaving[256];

	bool has_painter;
	pthread_t painter;
	int keys[2];
	/* Readable when there is a frame to paint, or the screen is to be closed. */
	int work_fd;
	/* The run loop's own, with the size that the screen had when it was begun. */
	frame being_drawn;
	int drawn_rows;
	int drawn_width;
	/* The lock is for the rest. */
	pthread_mutex_t lock;
	frame to_paint;
	bool is_closing;
	int rows;
	int width;
} terminal = {.lock = PTHREAD_MUTEX_INITIALIZER};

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

static void take_terminal(void)
{
	const char *no_colour = getenv("NO_COLOR");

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

/* A question mark for each character that the locale lacks. */
static void reduce_to_ascii(char *text)
{
	char *to = text;

	for (const unsigned char *at = (unsigned char *)text; *at; at++)
		if (*at < 0x80 || *at >= 0xc0)
			*to++ = (char)(*at < 0x80 ? *at : '?');
	*to = '\0';
}

static void paint_piece(const struct piece *piece)
{
	static const attr_t styles[] = {
		[INK_HEADING] = A_BOLD, [INK_CHOSEN] = A_REVERSE, [INK_WARNING] = A_BOLD};
	int room = MIN(abs(piece->width), COLS - piece->column);
	char *shown = piece->text;
	enum ink ink = piece->ink;

	if (room <= 0 || piece->row < 0 || piece->row >= LINES)
		return;
	if (!terminal.is_unicode)
		reduce_to_ascii(shown);
	shown[text_fitting_length(shown, (size_t)room)] = '\0';

	int padding = room - (int)text_columns(shown);

	attrset(styles[ink] | (terminal.has_colour && ink >= INK_CHART ? COLOR_PAIR(ink) : 0));
	mvprintw(piece->row, piece->column, "%*s%s%*s", piece->width < 0 ? padding : 0, "", shown,
		 piece->width < 0 ? 0 : padding, "");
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

static int read_key(void)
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

static void frame_free(frame *pieces)
{
	VEC_FOR (piece, *pieces)
		free(piece->text);
	VEC_FREE(*pieces);
}

/* False if the run loop does not get it. */
static bool pass_key(int key)
{
	pthread_mutex_lock(&terminal.lock);
	terminal.rows = LINES;
	terminal.width = COLS;
	pthread_mutex_unlock(&terminal.lock);
	return write(terminal.keys[1], &key, sizeof(key)) > 0;
}

/* False if the screen is to be closed. */
static bool paint_latest(void)
{
	eventfd_t ignored;

	eventfd_read(terminal.work_fd, &ignored);
	pthread_mutex_lock(&terminal.lock);

	frame pieces CLEANUP_IN_PLACE(frame_free) = TAKE_LEAVING(terminal.to_paint, (frame){0});
	bool is_closing = terminal.is_closing;

	pthread_mutex_unlock(&terminal.lock);
	if (pieces.count > 0) {
		erase();
		VEC_FOR (piece, pieces)
			paint_piece(piece);
		refresh();
	}
	return !is_closing;
}

/* Those that ncurses handles must reach its thread, and the rest must wake the run loop. */
static sigset_t signals_of_ncurses(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGWINCH);
	sigaddset(&signals, SIGTSTP);
	sigaddset(&signals, SIGTTIN);
	sigaddset(&signals, SIGTTOU);
	return signals;
}

static void *run_painter(void *unused)
{
	struct pollfd inputs[] = {{terminal.work_fd, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
	sigset_t signals = signals_of_ncurses();
	bool has_terminal = true;

	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	take_terminal();
	pass_key(SCREEN_OTHER);
	while (paint_latest()) {
		for (int key; has_terminal && (key = read_key()) != KEY_NONE;)
			has_terminal = !pass_key(key) || key != SCREEN_GONE;
		poll(inputs, has_terminal ? 2 : 1, -1);
	}
	endwin();
	terminal.is_open = false;
	return NULL;
}

int screen_open(void)
{
	sigset_t signals = signals_of_ncurses();

	/* A launched command has its environment by now. */
	if (terminal.is_unknown) {
		setenv("TERM", "xterm-256color", true);
		setenv("TERMINFO", xterm_description, true);
		setupterm(NULL, STDOUT_FILENO, NULL);
	}
	/* The first frame may be drawn before the painter has begun. */
	terminal.rows = lines;
	terminal.width = columns;
	setlocale(LC_CTYPE, "");
	terminal.is_unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
	before_sudden_exit(restore_suddenly);
	terminal.work_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	terminal.has_painter = terminal.work_fd >= 0 &&
			       pipe2(terminal.keys, O_CLOEXEC | O_NONBLOCK) == 0 &&
			       start_thread(&terminal.painter, run_painter, NULL) == 0;
	checked(terminal.has_painter ? &terminal : NULL);
	return terminal.keys[0];
}

void screen_close(void)
{
	sigset_t signals = signals_of_ncurses();

	if (!TAKE_LEAVING(terminal.has_painter, false))
		return;
	pthread_mutex_lock(&terminal.lock);
	terminal.is_closing = true;
	pthread_mutex_unlock(&terminal.lock);
	eventfd_write(terminal.work_fd, 1);
	pthread_join(terminal.painter, NULL);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	close(terminal.work_fd);
	close(terminal.keys[0]);
	close(terminal.keys[1]);
}

int screen_rows(void)
{
	return terminal.drawn_rows;
}

int screen_columns(void)
{
	return terminal.drawn_width;
}

void screen_clear(void)
{
	frame_free(&terminal.being_drawn);
	pthread_mutex_lock(&terminal.lock);
	terminal.drawn_rows = terminal.rows;
	terminal.drawn_width = terminal.width;
	pthread_mutex_unlock(&terminal.lock);
}

void screen_put(int row, int column, int width, enum ink ink, const char *text)
{
	*VEC_ADD(terminal.being_drawn) = (struct piece){row, column, width, ink, copy_string(text)};
}

void screen_show(void)
{
	pthread_mutex_lock(&terminal.lock);
	frame_free(&terminal.to_paint);
	terminal.to_paint = TAKE_LEAVING(terminal.being_drawn, (frame){0});
	pthread_mutex_unlock(&terminal.lock);
	eventfd_write(terminal.work_fd, 1);
}

int screen_read_key(void)
{
	int key;

	return read(terminal.keys[0], &key, sizeof(key)) == sizeof(key) ? key : KEY_NONE;
}
