#include "ctl/screen.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <wchar.h>

/* The second screen, with no cursor and no wrapping; and back. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"
#define HOME "\033[H"
#define CLEAR_LINE "\033[K"
#define CLEAR_BELOW "\033[J"

static struct {
	pthread_mutex_t lock;
	bool open, has_keys;
	struct termios saved;
	int signals;
	char *text;
} screen = { .lock = PTHREAD_MUTEX_INITIALIZER };

bool screen_is_possible(void)
{
	const char *term = getenv("TERM");

	return isatty(STDOUT_FILENO) && term && term[0] && strcmp(term, "dumb") != 0;
}

static void enter(void)
{
	struct termios keys = screen.saved;

	keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	keys.c_cc[VMIN] = 1;
	keys.c_cc[VTIME] = 0;
	if (screen.has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	fputs(ENTER, stdout);
}

static void leave(void)
{
	fputs(LEAVE, stdout);
	fflush(stdout);
	if (screen.has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &screen.saved);
}

/* Writes the whole characters of a line that fit. */
static void draw_line(const char *line, int columns)
{
	const char *end = strchrnul(line, '\n'), *at = line;
	mbstate_t state = { 0 };

	while (at < end) {
		wchar_t c;
		size_t size = mbrtowc(&c, at, (size_t)(end - at), &state);
		int width = size > MB_CUR_MAX ? INT16_MAX : wcwidth(c);

		if (abs(width) > columns)
			break;
		columns -= abs(width); /* -1, for a character newer than libc, counts as 1 */
		at += size;
	}
	fwrite(line, 1, (size_t)(at - line), stdout);
	/* In a full line the cursor is on the last character, which this would erase. */
	if (columns > 0)
		fputs(CLEAR_LINE, stdout);
}

static void draw(void)
{
	const char *line = screen.text ? screen.text : "";
	struct winsize size = { 0 };
	int rows, columns, lines = 0;
	char more[32];

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	rows = size.ws_row ? size.ws_row : 24;
	columns = size.ws_col ? size.ws_col : 80;
	for (const char *c = line; *c; c++)
		lines += *c == '\n';

	fputs(HOME, stdout);
	for (int row = 1; row <= MIN(lines, rows); row++, line = strchrnul(line, '\n') + 1) {
		snprintf(more, sizeof(more), "(%d more lines)", lines - rows + 1);
		draw_line(row == rows && lines > rows ? more : line, columns);
		/* A newline in the last row would scroll. */
		if (row < rows)
			putchar('\n');
	}
	if (lines < rows)
		fputs(CLEAR_BELOW, stdout);
	fflush(stdout);
}

static void on_signal(int number)
{
	if (number != SIGWINCH)
		leave();
	if (number == SIGTSTP) {
		raise(SIGSTOP);
		enter();
	} else if (number != SIGWINCH) {
		_exit(number == SIGINT ? EXIT_SUCCESS : 128 + number);
	}
	draw();
}

static void *follow(void *unused)
{
	struct pollfd fds[] = { { .fd = screen.signals, .events = POLLIN },
				{ .fd = screen.has_keys ? STDIN_FILENO : -1, .events = POLLIN } };

	for (;;) {
		struct signalfd_siginfo info = { 0 };
		char key = 0;

		if (poll(fds, ARRAY_SIZE(fds), -1) < 0)
			continue;
		if (fds[1].revents && read(STDIN_FILENO, &key, 1) <= 0)
			fds[1].fd = -1;
		if (key == 'q' || key == 'Q')
			info.ssi_signo = SIGINT;
		else if (!fds[0].revents || read(screen.signals, &info, sizeof(info)) < 0)
			continue;
		pthread_mutex_lock(&screen.lock);
		if (screen.open)
			on_signal((int)info.ssi_signo);
		pthread_mutex_unlock(&screen.lock);
	}
	return unused;
}

int screen_open(struct error *error)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH };
	static char page[1 << 16];
	pthread_t thread;
	sigset_t set;
	int r;

	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&set, numbers[i]);
	screen.signals = signalfd(-1, &set, SFD_CLOEXEC);
	if (screen.signals < 0)
		return fail_errno(error, "cannot watch for signals");
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	screen.has_keys = tcgetattr(STDIN_FILENO, &screen.saved) == 0;
	setvbuf(stdout, page, _IOFBF, sizeof(page)); /* a line at a time would flicker */

	enter();
	draw();
	screen.open = true;
	r = pthread_create(&thread, NULL, follow, NULL);
	if (r != 0) {
		screen_close();
		return fail(error, r, "cannot start a thread: %s", strerror(r));
	}
	pthread_detach(thread);
	return 0;
}

void screen_show(char *text)
{
	pthread_mutex_lock(&screen.lock);
	free(screen.text);
	screen.text = text;
	draw();
	pthread_mutex_unlock(&screen.lock);
}

void screen_close(void)
{
	pthread_mutex_lock(&screen.lock);
	if (screen.open) {
		leave();
		fputs(screen.text ? screen.text : "", stdout);
	}
	screen.open = false;
	pthread_mutex_unlock(&screen.lock);
}
