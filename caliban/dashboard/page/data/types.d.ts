// What the server sends, and what a report holds. The modules in ../../views build these values.

/** A number that is not finite comes as text, such as "NaN". */
export type Cell = number | string;

export interface Group {
  id: number;
  name: string;
  note: string | null;
  counts: Record<string, number>;
  is_default: boolean;
}

export interface Changes {
  /** It differs whenever anything about the shown jobs does. */
  version: string;
  notices: string[];
}

export interface TableQuery {
  groups: number[];
  where: string;
  minimize?: string;
  maximize?: string;
  best?: boolean;
  at_best?: string;
  last?: number;
  mean_over: string[];
}

export interface Column {
  id: string;
  name: string;
  title: string;
  kind: "param" | "metric" | "fact";
  higher_is_better: boolean | null;
  is_shown_by_default: boolean;
}

/** One job, or a setting: the jobs that are averaged together. */
export interface Row {
  key: string;
  /** The job's id. A setting has that of its oldest job. */
  id: number;
  label: string;
  status: string | null;
  /** For a setting, whether any of its jobs is. */
  is_running: boolean;
  setting: Setting | null;
  cells: Record<string, Cell>;
  /** How to write the cells that are not plain measurements, such as `1e-3` or `2m05s`. */
  texts: Record<string, string>;
  /** It changes when the row's curves do. */
  revision: number;
}

export interface Setting {
  jobs: number[];
  charted: number[];
  n: number;
  failed: number;
  deviations: Record<string, Cell>;
}

export interface Objective {
  metric: string;
  maximize: boolean;
}

export interface Table {
  version: string;
  /** The version that `rows` and `order` are changes to. If it is null, they are complete. */
  since: string | null;
  rows: Row[];
  /** The keys of the rows, best first. It is null if that has not changed. */
  order: string[] | null;
  /** How many of the first rows have a place in the ranking. */
  ranked: number;
  columns: Column[];
  counts: Record<string, number>;
  objective: Objective | null;
  follows_saved: boolean;
  mean_over: string[];
  groupable: string[];
  description: string;
  warnings: string[];
  importance: [string, number][];
  improvements: [number, number][];
}

export type Axis = "step" | "epoch" | "time";

export interface CurveOptions {
  metric: string;
  axis: Axis;
  smoothing: number;
  window: number[];
  /** About how many points each curve may have. 0 asks for all. */
  points: number;
}

export interface CurveRequest {
  jobs: number[];
  is_mean: boolean;
  cursor: string | null;
}

export interface EncodedCurve {
  /** How many points of the curve that gave the request's cursor come before `points`. */
  kept: number;
  cursor: string;
  /** Base 64 of doubles: x and y of each point, and for a mean also its deviation and n. */
  points: string;
  restarts: number[];
  own_start: number | null;
}

export interface Job {
  id: number;
  status: string;
  has_ended: boolean;
  message: string | null;
  command: string;
  params: Record<string, string>;
  metrics: Record<string, Cell>;
  cost: Record<string, string>;
  about: Record<string, string>;
  setup: Record<string, string>;
  packages: Record<string, string>;
  code: string | null;
  history: [string, string][];
  lineage: { relation: string; id: number }[];
  links: string[];
  /** The globs of the outputs that `caliban prune` has removed. */
  pruned: string[];
  tags: string[];
  note: string | null;
  replicas: string[];
  failed_replica: string | null;
  revision: number;
}

export interface LogName {
  job: number;
  replica: string;
}

/** Offsets count bytes of the log. With neither, the page is the log's last. */
export interface LogPlace {
  start?: number;
  end?: number;
}

export type LogLine = [offset: number, text: string];

export interface LogPage {
  lines: LogLine[];
  start: number;
  end: number;
  is_first: boolean;
  is_last: boolean;
  /** A last line that has no line end yet, such as a progress bar. */
  unfinished: string;
  problem: string | null;
}

export interface LogMatches {
  offsets: number[];
  has_more: boolean;
}

export interface OutputFile {
  path: string;
  size: string;
  modified: number;
  kind: "picture" | "audio" | "video" | "table" | "page" | "text" | "other";
  /** It is on the job's platform, and has to be fetched before it can be opened. */
  is_remote: boolean;
}

export type Fetch = { what: "previews" | "everything" } | { what: "file"; path: string };

export interface Outputs {
  files: OutputFile[];
  /** For a job on a remote platform, how much has been copied here. */
  fetched: "nothing" | "previews" | "everything" | null;
  problem: string | null;
}

export interface Preview {
  text: string | null;
  rows: string[][] | null;
  is_cut: boolean;
}

/** The lines of a unified diff, by the file's path. */
export type CodeDiff = Record<string, string[]>;

export type Action =
  | { name: "tag"; jobs: number[]; tag: string; remove: boolean }
  | { name: "note"; jobs: number[]; text: string }
  | { name: "stop"; jobs: number[] }
  | { name: "resubmit"; jobs: number[]; same_code: boolean };

export interface ReportContents {
  made: string;
  omissions: string[];
  axes: Axis[];
  smoothings: number[];
  groups: Group[];
  /** The first is the default. The others are changes to it. */
  tables: Table[];
  curves: Record<string, Record<string, EncodedCurve>>;
  jobs: Record<string, Job>;
  logs: Record<string, LogPage>;
  outputs: Record<string, Outputs>;
  media: Record<string, string>;
  previews: Record<string, Preview>;
  code: Record<string, CodeDiff>;
}

/** Where the page gets its data: the server, or the contents of a report. */
export interface Source {
  readonly report: ReportContents | null;
  readonly isWritable: boolean;
  groups(): Promise<Group[]>;
  changes(groups: number[]): Promise<Changes>;
  table(query: TableQuery, since: string | null): Promise<Table>;
  /** One answer for each request. It is null where a report leaves the curve out. */
  curves(options: CurveOptions, requests: CurveRequest[]): Promise<(EncodedCurve | null)[]>;
  job(id: number): Promise<Job>;
  log(name: LogName, place: LogPlace): Promise<LogPage>;
  searchLog(name: LogName, text: string): Promise<LogMatches>;
  logUrl(name: LogName): string | null;
  outputs(job: number): Promise<Outputs>;
  fetchOutputs(job: number, fetch: Fetch): Promise<Outputs>;
  preview(job: number, file: OutputFile): Promise<Preview>;
  fileUrl(job: number, file: OutputFile): string | null;
  codeDiff(first: Job, second: Job): Promise<CodeDiff>;
  /** Resolves to sentences that say what was done. */
  act(action: Action): Promise<string[]>;
}
