// The parts of usage.quotaview.io/v1alpha1 that the page reads.

/** @typedef {Record<string, string>} Amounts Quantities by resource name. */

/** @typedef {"Unknown" | "Available" | "NearLimit" | "Full" | "Exceeded"} State */

/**
 * @typedef {object} Quota
 * @property {{namespace: string, name: string, resourceVersion: string, labels?: Record<string, string>}} metadata
 * @property {QuotaStatus} status
 */

/**
 * @typedef {object} QuotaStatus
 * @property {State} state
 * @property {number} highestPercent
 * @property {Amounts} hard
 * @property {Amounts} used
 * @property {Amounts} remaining
 * @property {Amounts} pending
 * @property {Record<string, number>} percent
 * @property {number} workloads
 * @property {number} blocked
 * @property {{name: string, used: Amounts, assigned?: Amounts}[]} clusters
 * @property {{reason: string, message: string}[]} warnings
 */

/**
 * @typedef {object} Workload
 * @property {object} status
 * @property {{kind: string, name: string}} status.workload
 * @property {Amounts} status.used
 * @property {{name: string}[]} status.clusters
 * @property {Amounts} [status.pending]
 * @property {Amounts} [status.shortBy]
 */

/**
 * @template T
 * @typedef {{metadata: {resourceVersion: string, continue?: string}, items: T[]}} List
 */

/** @typedef {{code: number, message: string, details?: {retryAfterSeconds?: number}}} Status */

/**
 * @typedef {{type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK", object: Quota}
 *   | {type: "ERROR", object: Status}} WatchEvent
 */

export {};
