/*
 * Many producers on an RMA channel, for spin. It follows <gpudx/detail/rma_ring.h> and
 * dataplane/rma/proxy.c, a step for each access to shared memory.
 *
 * CLAIMERS producers post PACKETS operations among them, one or two at a time as lanes do, and
 * each ends with a flush. With CRASHES, the queue may fault once; it is then recovered, and serves
 * one more producer.
 */
#define SLOTS 2
#define SEQS 16
#define FIRST (SEQS - 1)
#define FLUSH (PACKETS + 2) /* in a slot, in place of an operation's number */

#define SEQ(p) ((p) % SEQS)
#define TAG(p) ((p) / SLOTS % 2)
#define WORD(p, half) ((p) % SLOTS * 2 + (half))
#define AHEAD(a, b) (((a) + SEQS + SEQS / 2 - (b)) % SEQS - SEQS / 2)
#define MIN(a, b) ((a) < (b) -> (a) : (b))

/* The shared memory. A slot has two words here. */
byte limit, done_at, words[2 * SLOTS];
bit tags[2 * SLOTS], fault;

/* The tenant's state. */
byte claim_limit;
short claim_left;
bit watched, status;

/* The proxy's and the back end's. Sets of operations have a bit for each. */
byte head, in_flight;

/* The truth, which only the properties read. */
byte drawn, most = PACKETS, posted, started, before_recovery, producers;

inline empty_ring() {
	for (k : 0 .. SLOTS - 1) {
		tags[WORD(head + k, 0)] = 1 - TAG(head + k);
		tags[WORD(head + k, 1)] = 1 - TAG(head + k)
	};
	k = 0
}

inline reset() {
	done_at = head;
	limit = SEQ(head + SLOTS);
	claim_limit = limit;
	claim_left = SLOTS;
	fault = 0;
	status = 0
}

inline watch() {
	atomic { limit != first || fault -> seen = fault };
	atomic {
		count = (seen -> 0 : AHEAD(limit, first));
		assert(count >= 0 && count <= SLOTS);
		status = status | seen
	};
	atomic {
		claim_limit = SEQ(first + count);
		claim_left = count - MIN(count, wanted);
		count = MIN(count, wanted);
		watched = 0
	}
}

/* Leaves `count` slots from `first`, or none after a fault. */
inline claim() {
	count = 0;
	do
	:: seen = status;
		atomic {
			first = SEQ(claim_limit + 4 * SEQS - claim_left);
			count = (claim_left > 0 && !seen -> MIN(claim_left, wanted) : 0);
			claim_left = claim_left - wanted
		};
		if
		:: count || seen -> break
		:: else
		fi;
		if
		:: status -> break
		:: claim_left > 0
#ifdef BUG_WATCHES_UNASKED
		:: claim_left <= 0 -> first = claim_limit; watch(); break
#else
		:: atomic { claim_left <= 0 && !watched -> watched = 1; first = claim_limit };
			watch();
			break
#endif
		fi
	od
}

inline store(p, half, what) {
	atomic { words[WORD(p, half)] = what; tags[WORD(p, half)] = TAG(p) }
}

/* The words arrive in either order. */
inline fill(p, what) {
	if
	:: store(p, 0, what); store(p, 1, what)
	:: store(p, 1, what); store(p, 0, what)
	fi
}

proctype producer() {
	byte first, wanted, next, mine;
	short count;
	bit seen;

	do
	:: atomic {
			drawn < most ->
			if
			:: wanted = 1
			:: drawn + 2 <= most -> wanted = 2
			fi;
			next = drawn;
			drawn = drawn + wanted
		};
		do
		:: wanted == 0 -> break
		:: else ->
			claim();
			if
			:: count == 0 -> goto gone
			:: else
			fi;
			do
			:: count == 0 -> break
			:: atomic { count > 0 -> posted = posted | 1 << next; mine = mine | 1 << next };
				fill(first, next);
				atomic { first = SEQ(first + 1); next++; count--; wanted-- }
			od
		od
	:: drawn == most -> break
	od;

	wanted = 1;
	claim();
	if
	:: count == 0 -> goto gone
	:: else
	fi;
	fill(first, FLUSH);
	if
	:: atomic { AHEAD(done_at, first) > 0 -> assert((started & ~in_flight & mine) == mine) }
	:: fault -> status = 1
	fi;
gone:
	producers--
}

proctype proxy() {
	byte what;

	do
	:: atomic { tags[WORD(head, 0)] == TAG(head) -> what = words[WORD(head, 0)] };
#ifndef BUG_ONE_TAG_A_SLOT
		if
		:: tags[WORD(head, 1)] == TAG(head)
		fi;
#endif
		atomic {
			assert(what == words[WORD(head, 1)]);
			head = SEQ(head + 1);
			if
			:: what != FLUSH && !fault ->
				assert(!((started | before_recovery) & 1 << what));
				started = started | 1 << what;
				in_flight = in_flight | 1 << what
			:: else
			fi
		};
		limit = SEQ(head + SLOTS);
		if
		:: what != FLUSH
#ifdef BUG_DONE_WHILE_FAULTED
		:: atomic { what == FLUSH -> in_flight = 0; done_at = head }
#else
		:: atomic { what == FLUSH -> in_flight = 0; done_at = (fault -> done_at : head) }
#endif
		fi;
		what = 0
	od
}

init {
	byte k;

	atomic {
		head = FIRST;
		empty_ring();
		reset();
		run proxy();
		do
		:: producers < CLAIMERS -> producers++; run producer()
		:: else -> break
		od
	};
	if
	:: CRASHES -> fault = 1;
		if
		:: status = 1 /* a thread that waits for a signal has seen it */
		:: true
		fi;
		timeout;
		atomic {
			assert(producers == 0);
#ifndef BUG_RECOVERY_KEEPS_SLOTS
			empty_ring();
#endif
			reset();
			before_recovery = posted;
			posted = 0;
			started = 0;
			in_flight = 0;
			drawn = PACKETS;
			most = PACKETS + 1;
			producers++;
			run producer()
		}
	:: true
	fi;
	timeout;
	assert(producers == 0 && started == posted && drawn == most)
}
