// What the server sends. The Rust types of the same names say what the fields mean.

type Time = string;
type Tone = "good" | "busy" | "bad" | "done" | "idle";
type Activity = "Queued" | "Starting" | "Training" | "Stalled" | "Recovering";

interface Trouble {
  /** The last two arise in the page itself. */
  kind: "unreachable" | "unauthorized" | "forbidden" | "operatorUnknown" | "other" | "noToken" | "noServer";
  message: string;
}

interface Snapshot<T> {
  data: T | null;
  time: Time;
  trouble: Trouble | null;
}

interface Session {
  context: string | null;
  namespace: string | null;
}

interface Row {
  kind: string;
  namespace: string;
  name: string;
  owner: string | null;
  created: Time | null;
  state: string;
  tone: Tone;
  troubles: string[];
  heldGpus: number;
  wantedGpus: number;
  restarts: number;
  progress: string | null;
  doneShare: number | null;
  lostShare: number | null;
  lowerBound: boolean;
}

interface Usage {
  name: string;
  jobs: number;
  gpus: number;
  heldSeconds: number;
  keptSeconds: number;
  overheadSeconds: number;
  lostSeconds: number;
  lowerBound: boolean;
  lostByCause: Record<string, number>;
}

interface UsageView {
  groups: Usage[];
  total: Usage;
}

interface JobList {
  jobs: Row[];
  forbidden: string[];
  usageByNamespace: UsageView;
  usageByOwner: UsageView;
  usageByJob: UsageView;
}

interface FailureView {
  replica: string;
  time?: Time;
  attempt: number;
  node?: string;
  rank?: number;
  exitCode?: number;
  reason?: string;
  message?: string;
  survived?: boolean;
}

interface Repeat {
  time: Time;
  reached: number;
  resumedFrom: number;
  seconds: number;
}

interface Steps {
  done: number;
  total?: number;
  secondsPerStep?: string;
  repeated: number;
  lastSaved?: { step: number; time: Time };
  repeats?: Repeat[];
}

interface Holdup {
  blocked?: { reason?: string; message?: string; since?: Time };
  inQueue?: string;
  managedBy?: string;
}

interface JobView {
  kind: string;
  namespace: string;
  name: string;
  created: Time | null;
  submittedBy: string | null;
  commit: string | null;
  state: string;
  tone: Tone;
  stateSince: Time | null;
  stateMessage: string | null;
  ran: [Time, Time] | null;
  running: number;
  wanted: number;
  wantedGpus: number;
  attempt: number;
  restarts: number;
  containerRestarts: number;
  holdup: Holdup | "unseen" | null;
  unappliedEdit: string | null;
  warnings: { reason: string; message: string; since: Time }[];
  isSaving: boolean;
  progress: string | null;
  steps: Steps | null;
  timeSpent: { repeatedSeconds?: number; lowerBound?: boolean } | null;
  hasSupervisor: boolean;
  stall: FailureView | null;
  avoidedNodes: { name: string; reason: string; until: Time }[];
  readySpares: number | null;
  failures: FailureView[];
}

interface Point {
  time: Time;
  step: number;
  microsPerStep: number | null;
  loss: number | null;
}

interface JobPage {
  job: JobView;
  timeline: { activity: Activity | null; start: Time; end: Time }[];
  curve: Point[];
  seconds: number[] | null;
  lostSeconds: number | null;
  lostShare: number | null;
  doneShare: number | null;
  usage: Usage | null;
}

interface ReplicaView {
  name: string;
  state: string;
  tone: Tone;
  hasPod: boolean;
  node: string | null;
  restarts: number;
}

interface RankView {
  rank: number;
  replica: string;
  node: string | null;
  step: number;
  lastStepAgeMillis: number;
  microsPerStep: number | null;
  loss: string | null;
  phaseMicros: Record<string, number>;
  work: number | null;
  slowIn: string | null;
  lags: boolean;
}

interface RanksPage {
  replicas: ReplicaView[];
  ranks: RankView[];
  curve: Point[];
  awaited: number;
  silent: number;
  whySilent: string | null;
}

interface StackGroup {
  names: string[];
  frames: { function: string; file: string; line: number }[];
  condition: string | null;
}

interface Excerpt {
  lines: { attempt: number | null; rank: number | null; text: string }[];
  cursor: number | null;
  note: string | null;
}

interface Evidence {
  time: Time;
  namespace: string;
  kind: string;
  job: string;
  reason: string;
  exitCode?: number;
  fromCluster: boolean;
  lostSeconds: number;
}

interface NodeView {
  name: string;
  avoided: { everywhereUntil?: Time; namespaces?: Record<string, Time> };
  lostSeconds: number;
  evidence: Evidence[];
}
