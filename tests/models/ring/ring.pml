/*
 * The ring protocol, for spin: what rx.pml and tx.pml share. It follows <gpudx/detail/ring.h>,
 * client/datapath.c, common/bell.h and dataplane/ring.c, a step for each access to shared memory.
 * docs/testing.md says what is left out.
 *
 * Each BUG_ macro breaks one thing, to show that the properties can fail.
 */
#ifndef CLAIMERS
#define CLAIMERS 2
#endif
#ifndef CRASHES
#define CRASHES 1
#endif
#ifndef PACKETS
#define PACKETS 3
#endif

/* Both the lap and the seq wrap after the first packet. */
#define SLOTS 2
#define LAPS 4
#define SEQS (SLOTS * LAPS)
#define FIRST (SEQS - 1)

#define SEQ(p) ((p) % SEQS)
#define SLOT(p) ((p) % SLOTS)
#define LAP(p) ((p) / SLOTS % LAPS)
#define BEHIND(p, lap) ((LAP(p) + LAPS - (lap)) % LAPS)
#define AHEAD(a, b) (((a) + SEQS + SEQS / 2 - (b)) % SEQS - SEQS / 2) /* (int32_t)(a - b) */
#define NUMBER(p) (((p) + SEQS - FIRST) % SEQS)                        /* of the packet there */
#define MIN(a, b) ((a) < (b) -> (a) : (b))

/* The ring. Of a slot's word only the lap is kept. `marks` is `done`, a name that spin has taken. */
byte limit, words[SLOTS], marks[SLOTS], payload[SLOTS];
bit tenant_asleep, daemon_asleep;
bit tenant_bell, daemon_bell; /* a byte waits in the socket */

/* The tenant's own: struct gpudx_claim, which is one word, and its sleepers. */
byte claim_limit = FIRST;
short claim_left;
bit watched, has_sleeper, follows[CLAIMERS];

/* The record, which outlives the daemon. */
typedef Checkpoint { byte head, tail, packets, drops };
Checkpoint checkpoints[2];
byte sequence, batch_sequence, batch_count;
bit moved[SLOTS]; /* msg_len is not UNTOUCHED */

/* What dies with the daemon. */
byte head, tail, packets, drops, i, count;
bit killed;

/* The truth, which only the properties read. */
bit on_loan[SLOTS];
byte true_packets, true_drops;

/* bell_ring(). A failed load and a failed exchange are alike, so they are one step. */
inline ring_bell(asleep, bell) {
	if
	:: atomic { asleep -> asleep = 0 }; bell = 1
	:: else
	fi
}

/* The tenant */

inline watch() {
	seen = limit;
	atomic {
		open = AHEAD(seen, first);
		assert(open <= SLOTS);
#if RX
		/* gpudx_rx_stare() takes the word alone. */
		if
		:: words[SLOT(first)] == LAP(first) && (open <= 0 || max == 1) -> open = 1
		:: open > 0
		:: else -> open = 0
		fi;
#endif
		seen = 0
	}
	d_step {
		got = MIN(open, max);
		claim_limit = SEQ(first + open);
		claim_left = open - got;
		watched = 0;
		open = 0
	}
}

/* One turn of gpudx_ring_claim(). Leaves `got` slots from `first`, or none. */
inline claim() {
	atomic { first = claim_limit; open = claim_left; seen = watched }
	if
	:: d_step {
		open > 0;
#ifdef BUG_OVERDRAFT_IS_KEPT
		got = (claim_left > 0 -> max : 0);
#else
		got = (claim_left > 0 -> MIN(claim_left, max) : 0);
#endif
		first = SEQ(claim_limit + SEQS - claim_left);
		claim_left = claim_left - max;
		open = 0; seen = 0
	}
#ifdef BUG_TWO_WATCHERS
	:: d_step { open <= 0; watched = 1; open = 0; seen = 0 }; watch()
#else
	:: d_step {
		open <= 0 && !seen && !watched && claim_limit == first && claim_left == open;
		watched = 1; open = 0
	}; watch()
#endif
	:: else -> d_step { open = 0; seen = 0 }
	fi
}

/* sleep_on_bell(), with no timeout to hide a lost wake-up. */
inline sleep() {
	if
	:: d_step { has_sleeper; follows[me] = 1; first = 0 }; !follows[me]
	:: d_step { !has_sleeper; has_sleeper = 1; first = 0 };
#ifndef BUG_DRAIN_AFTER_ARMING
		tenant_bell = 0;
#endif
		tenant_asleep = 1;
#ifdef BUG_DRAIN_AFTER_ARMING
		first = claim_limit; open = AHEAD(limit, first) > 0; tenant_bell = 0;
#else
		d_step { first = claim_limit; open = claim_left }
#endif
		if
#if defined(BUG_NO_SECOND_LOOK) || defined(BUG_DRAIN_AFTER_ARMING)
		:: d_step { open <= 0; first = 0; open = 0 };
#else
		:: d_step { open <= 0 && AHEAD(limit, first) <= 0; first = 0; open = 0 };
#endif
			tenant_bell
		:: else
		fi;
		d_step {
			has_sleeper = 0; first = 0; open = 0;
#ifndef BUG_FOLLOWERS_SLEEP_ON
			follows[CLAIMERS - 1 - me] = 0
#endif
		}
	fi
}

inline borrow() {
	d_step {
		for (seen : 0 .. got - 1) {
			assert(!on_loan[SLOT(first + seen)]);
			on_loan[SLOT(first + seen)] = 1
		}
		seen = 0
	}
}

/* The daemon */

#define STALE 2
#define NEXT checkpoints[(sequence + 1) % 2]
#define LAST checkpoints[sequence % 2]

inline checkpoint() {
#ifdef BUG_ONE_CHECKPOINT
	d_step { LAST.head = head; LAST.tail = tail }
#endif
	d_step { NEXT.head = head; NEXT.tail = tail }
	d_step { NEXT.packets = packets; NEXT.drops = drops }
	/* Only whether the two sequences are equal matters, so they are kept small. */
	d_step {
		LAST.head = 0; LAST.tail = 0; LAST.packets = 0; LAST.drops = 0;
		sequence = 1 - sequence;
#ifdef BUG_BATCH_NEVER_STALE
		batch_sequence = sequence
#else
		batch_sequence = STALE
#endif
	}
}

#define CURRENT (batch_sequence == sequence)
#define MOVED (CURRENT && moved[0] -> (batch_count > 1 && moved[1] -> 2 : 1) : 0)

inline set_limit() {
	limit = SEQ((RX -> tail : head + SLOTS));
	ring_bell(tenant_asleep, tenant_bell)
}

inline commit() {
#ifdef BUG_LIMIT_BEFORE_CHECKPOINT
	set_limit(); checkpoint()
#else
	checkpoint(); set_limit()
#endif
}

/* ring_resume() */
inline resume() {
#ifndef BUG_RESUME_IS_SILENT
	tenant_asleep = 1;
#endif
	set_limit()
}

inline roll_back() {
	d_step {
		killed = 0;
		head = LAST.head; tail = LAST.tail;
#ifndef BUG_COUNTERS_NOT_ROLLED_BACK
		packets = LAST.packets; drops = LAST.drops;
#endif
		i = 0; count = 0
	}
}

inline ring_init() {
	head = FIRST; tail = FIRST; LAST.head = FIRST; LAST.tail = FIRST;
	batch_sequence = STALE;
	limit = SEQ((RX -> FIRST : FIRST + SLOTS));
	for (i : FIRST - SLOTS .. FIRST - 1) { words[SLOT(i)] = LAP(i); marks[SLOT(i)] = LAP(i) }
	i = 0
}

/* Kills the daemon between any two of its steps, and waits until nothing can move. */
inline kill_and_wait() {
	byte crashes;
	do
	:: atomic { crashes < CRASHES && !killed -> killed = 1; crashes++ }
	:: timeout -> break
	od;
	assert(packets == true_packets && drops == true_drops);
	assert(LAST.packets == true_packets && LAST.drops == true_drops)
}
